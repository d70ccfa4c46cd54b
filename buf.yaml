version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
    - COMMENTS
  ignore_only:
    # A reason's name is what ErrorInfo carries, so it has no prefix.
    ENUM_VALUE_PREFIX:
      - protos/interlock/v1/errors.proto
breaking:
  use:
    - FILE
