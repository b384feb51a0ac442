"""The web page of `snugfit report`. Its templates, styles and scripts are in `assets`."""
