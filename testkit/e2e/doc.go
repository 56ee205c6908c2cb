// Package e2e tests whole brokers through their sockets, with franz-go and sarama as
// independent clients. It needs only Go, so it runs in a plain "go test ./...".
//
// This package is the broker's own and may change in any release.
package e2e
