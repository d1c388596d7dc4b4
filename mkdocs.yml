# The navigation is the list of pages in docs/index.md; scripts/manual.py reads it.
site_name: fad
site_dir: build/manual
use_directory_urls: false # so that the pages open from disk
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
hooks:
  - scripts/manual.py
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
