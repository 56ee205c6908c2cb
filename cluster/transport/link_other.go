//go:build !linux

package transport

func newLink(s *socket) link { return portableLink{s} }
