- id: tilesat-keys
  name: check Ascend C tiling key headers
  description: Finds overlapping groups, misread values and the other mistakes in template tiling key headers.
  entry: tilesat keys check --skip-others
  language: python
  files: '\.(h|hh|hpp|hxx)$'
  require_serial: true
