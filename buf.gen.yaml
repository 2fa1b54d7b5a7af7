version: v2
plugins:
  - local: bin/tools/protoc-gen-go
    out: .
    opt: module=github.com/coordd/coordd
  - local: bin/tools/protoc-gen-connect-go
    out: .
    opt: module=github.com/coordd/coordd,simple
