- id: ctxmesh-validate
  name: Validate ctxmesh manifests
  description: Check manifests offline, and name each fault with its file and line.
  language: python
  entry: ctxmesh validate
  args: [-f, manifests]
  # A change to one file can break another that refers to it, so the whole folder is checked.
  pass_filenames: false
  types_or: [yaml, json]
