package controller

import (
	"github.com/troupe-mq/troupe/messages/registry"
)

// CheckLog gives the error with which a new controller would fail to load a log that has a head.
func CheckLog(log registry.MetadataLog) error {
	_, err := new(history).replay(log)
	return err
}
