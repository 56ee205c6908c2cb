// Package cluster tests replication with real troupe processes and a real Consul.
// Each test breaks a cluster in one way while clients write under acks=all and
// read, and the history checker judges what they saw.
//
// The tests are behind the build tag "integration"; "make integration" runs them.
//
// This package is the broker's own and may change in any release.
package cluster
