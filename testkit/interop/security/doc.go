// Package security tests TLS and sign-in with real clients and a real Consul. With
// -kafka, the clients' test runs against Apache Kafka instead.
//
// This package is the broker's own and may change in any release.
package security
