// Package messages holds the identifiers that all of the broker uses, the way in which actors
// reply, and the messages that a replica takes. Other messages are in the packages below it.
//
// This package is the broker's own and may change in any release.
package messages
