"""One module per method. None knows of ODEs, files or schedulers."""
