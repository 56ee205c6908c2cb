// Package control holds the integration tests of the control plane: the Consul
// registry, and broker processes on it, against a real Consul on loopback.
//
// This package is the broker's own and may change in any release.
package control
