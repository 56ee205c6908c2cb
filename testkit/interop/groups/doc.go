// Package groups tests consumer groups with real clients: Java's, librdkafka and
// franz-go, on the consumer protocol (KIP-848) and moving to it from the classic
// one. The tests have the build tag integration. With -kafka they run against
// Apache Kafka, which shows that they expect the right things.
//
// This package is the broker's own and may change in any release.
package groups
