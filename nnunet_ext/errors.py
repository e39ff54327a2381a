"""The one exception that stands for a user's mistake."""


class UserError(Exception):
    """Bad input or a wrong option. The message names the file or option and the remedy; commands show it alone."""
