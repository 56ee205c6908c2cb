// Package hosts tests a cluster of three hosts, each a network namespace with a broker
// and a Consul server, configured from the text of docs/operations.md. Run it with
// "make hosts". It needs Linux, root, ip, nft and curl.
//
// This package is the broker's own and may change in any release.
package hosts
