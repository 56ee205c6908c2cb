// Package ecosystem runs Kafka Streams, Kafka Connect, MirrorMaker 2 and Spark,
// unmodified, against Troupe, and DuckDB and PyArrow on its export. Use `make streams`,
// `make connect`, `make mirror`, `make spark` and `make readers`.
//
// This package is the broker's own and may change in any release.
package ecosystem
