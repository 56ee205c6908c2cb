// Package rights holds what says who may do what: credentials, ACLs and quotas. It is
// apart from the rest of the metadata so that the SDK can use it without the broker's types.
//
// This package is the broker's own and may change in any release.
package rights
