"""Tables, charts and overlays, and the files and page that hold them."""
