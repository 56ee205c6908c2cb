// Package interop tests the troupe binary with programs that were written for
// Apache Kafka: its Java client, its command-line tools, and kcat.
//
// The tests are behind the build tag "integration"; "make integration" runs them.
// To tell a wrong expectation from a fault in Troupe, run them against Kafka:
//
//	go test -tags integration ./testkit/interop -kafka
//
// This package is the broker's own and may change in any release.
package interop
