version: "2"
linters:
  default: standard
  enable: [forbidigo, gocritic, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    forbidigo:
      forbid:
        - pattern: \.Skip(f|Now)?$
          pkg: ^testing$
          msg: no test may be skipped
      analyze-types: true
    misspell:
      ignore-rules: [cancelled, cancelling, dialled]
issues:
  max-same-issues: 0
  max-issues-per-linter: 0
