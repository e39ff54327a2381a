"""The HTML templates, which escape whatever is put into them."""

import jinja2


def template(name: str) -> jinja2.Template:
    """One of the files in `templates/`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)
