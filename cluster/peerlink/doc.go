// Package peerlink carries messages between brokers over TCP.
//
// Every connection starts with a handshake in which the two ends agree on a
// protocol version and prove to each other that they know the cluster's secret.
// The secret itself is never sent. After that a connection is one of two things:
// a stream of multiplexed msgpack calls, or a Kafka connection on which a follower
// fetches. Pings get a call connection of their own, so that a large message
// cannot make a healthy broker look silent.
//
// The handshake decides who may connect. What follows is encrypted and signed only
// inside [TLS], to whose session the proofs are then bound.
//
// This package is the broker's own and may change in any release.
package peerlink
