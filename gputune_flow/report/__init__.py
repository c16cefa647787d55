"""One report object, and its JSON, Markdown and HTML."""
