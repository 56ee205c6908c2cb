//go:build !linux

package kafkaapi

func newLink(s *socket) link { return portableLink{s} }
