// Package wire is the Kafka protocol as bytes: frames, headers, and the pooled
// buffers that frames are read into. Message bodies are kmsg's,
// except on the data path, where Produce and the response to Fetch have codecs
// that neither allocate nor copy batches.
//
// A frame is a big-endian int32 size and that many bytes:
//
//	request:  key int16 | version int16 | correlation int32 | client ID | [tags] | body
//	response: correlation int32 | [tags] | body
//
// The tags are there in a request's flexible versions, but never in the answer to
// ApiVersions, which a client must be able to read before it knows the versions.
//
// This package is the broker's own and may change in any release.
package wire
