// Package ecosystem runs Kafka Streams, Kafka Connect and MirrorMaker 2, unmodified,
// against Troupe. Use `make streams`, `make connect` and `make mirror`.
//
// This package is the broker's own and may change in any release.
package ecosystem
