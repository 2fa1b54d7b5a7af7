version: v2
modules:
  - path: api/proto
breaking:
  use:
    - FILE
