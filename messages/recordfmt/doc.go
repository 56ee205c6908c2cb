// Package recordfmt shows a record as JSON or as a row, for the commands, export and the console.
//
// This package is the broker's own and may change in any release.
package recordfmt
