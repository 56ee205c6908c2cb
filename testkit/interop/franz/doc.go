// Package franz runs the integration tests of the franz-go client, at the version in
// go.mod, against Troupe. Use `make franz`.
//
// This package is the broker's own and may change in any release.
package franz
