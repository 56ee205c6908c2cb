package metasync

import (
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
)

// bootstrapUser salts the password of bootstrap.user, so that the password itself
// never leaves this process. It gives nil if there is no such setting.
func bootstrapUser(static *settings.Broker, random func() uint64) (*rights.User, error) {
	name, password, set := static.Access.Bootstrap()
	if !set {
		return nil, nil
	}
	salt := messages.NewUUID(random)
	user, err := rights.NewUser(name, password, salt[:])
	return &user, err
}
