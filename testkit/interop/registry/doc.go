// Package registry tests the Consul registry against a real Consul on loopback.
//
// The tests are behind the build tag "integration"; "make integration" runs them.
//
// This package is the broker's own and may change in any release.
package registry
