// Package differential sends the same requests to Troupe and to Apache Kafka, at
// every version that Troupe advertises, and compares the answers field by field. It
// holds only tests, behind the build tag "integration". Any difference fails them
// unless docs/compatibility.md explains it.
//
// This package is the broker's own and may change in any release.
package differential
