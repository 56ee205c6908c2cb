version: "2"

run:
  build-tags: [integration, long, hosts]
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/troupe-mq/troupe]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    generated: strict
    rules:
      # Time and randomness reach simulated code through stage.Runtime.
      - linters: [forbidigo]
        path-except: ^(actors|storage|cluster/(broker|status|relay))/
      - linters: [forbidigo]
        path: (_test\.go$|^actors/stage/)

  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: take time from stage.Runtime, so that the simulator controls it
        - pattern: ^rand\.(Int|Uint|Float|N$|Perm|Shuffle|Read)
          msg: take randomness from stage.Runtime, so that a seed replays it
    gocritic:
      disabled-checks: [appendAssign, ifElseChain, singleCaseSwitch]
    govet:
      enable: [nilness, sortslice, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration

    # The import order of docs/contributing.md. Tests may reach up to the testkit.
    depguard:
      rules:
        messages:
          list-mode: lax
          files: ["${base-path}/messages/**", "!$test"]
          allow: [github.com/troupe-mq/troupe/messages]
          deny:
            - { pkg: github.com/troupe-mq/troupe, desc: messages imports no other folder }
        storage:
          list-mode: lax
          files: ["${base-path}/storage/**", "!$test"]
          allow:
            - github.com/troupe-mq/troupe/messages
            - github.com/troupe-mq/troupe/storage
          deny:
            - { pkg: github.com/troupe-mq/troupe, desc: storage imports only messages }
            - { pkg: github.com/asynkron/protoactor-go, desc: storage knows no actor }
        actors:
          list-mode: lax
          files: ["${base-path}/actors/**", "!$test"]
          allow:
            - github.com/troupe-mq/troupe/actors
            - github.com/troupe-mq/troupe/messages
            - github.com/troupe-mq/troupe/storage
          deny:
            - { pkg: github.com/troupe-mq/troupe, desc: actors import only messages and storage }
        cluster:
          list-mode: lax
          files: ["${base-path}/cluster/**", "!$test"]
          allow:
            - github.com/troupe-mq/troupe/actors
            - github.com/troupe-mq/troupe/cluster
            - github.com/troupe-mq/troupe/messages
            - github.com/troupe-mq/troupe/storage
          deny:
            - { pkg: github.com/troupe-mq/troupe, desc: "cluster imports only messages, storage and actors" }
        client:
          list-mode: lax
          files: ["${base-path}/client/**", "!$test"]
          allow:
            - github.com/troupe-mq/troupe/client
            - github.com/troupe-mq/troupe/messages
          deny:
            - { pkg: github.com/troupe-mq/troupe, desc: client imports only messages }
        testkit:
          list-mode: lax
          files: ["${base-path}/testkit/**"]
          deny:
            - { pkg: github.com/troupe-mq/troupe/cmd, desc: the testkit runs the binary and does not import it }
        cmd:
          list-mode: lax
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - { pkg: github.com/troupe-mq/troupe/testkit, desc: the binary carries no test code }
        independent-clients:
          list-mode: lax
          files:
            - $all
            - "!$test"
            - "!${base-path}/testkit/bench/**"
            - "!${base-path}/testkit/chaos/**"
            - "!${base-path}/testkit/internal/rig/**"
            - "!${base-path}/testkit/interop/**"
          deny:
            - { pkg: github.com/twmb/franz-go/pkg/kgo, desc: "a client that checks the broker stays out of it" }
            - { pkg: github.com/twmb/franz-go/pkg/kadm, desc: "a client that checks the broker stays out of it" }
            - { pkg: github.com/IBM/sarama, desc: "a client that checks the broker stays out of it" }
