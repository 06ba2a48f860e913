"""Sphinx's settings for the manual."""

project = html_title = "tvm_random"
html_theme = "furo"
html_show_copyright = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_default_options = {"members": True}
autodoc_type_aliases = {name: name for name in ("DType", "Engine", "Key", "Operand", "Seed", "Shape", "Size", "Target")}
autodoc_mock_imports = ["jax", "jax_tvm_ffi"]
