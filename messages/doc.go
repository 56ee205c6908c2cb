// Package messages holds the plain data that the broker's parts exchange: actor
// messages, the metadata image with its deltas, and their msgpack forms. It does
// no I/O.
//
// This package is the broker's own and may change in any release.
package messages
