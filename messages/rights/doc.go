// Package rights holds the credentials, ACLs and quotas. It is separate from the rest of the metadata so
// that the SDK can use it without the broker's types.
//
// This package is the broker's own and may change in any release.
package rights
