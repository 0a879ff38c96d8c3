version: "2"

run:
  build-tags: [e2e, full, inhost]
  timeout: 20m

linters:
  default: standard
  enable: [errorlint, misspell, revive, unparam]
  settings:
    revive:
      enable-default-rules: true
  exclusions:
    rules:
      # What is written is closed with its error checked. A deferred Close is for readers and failures.
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)'

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
