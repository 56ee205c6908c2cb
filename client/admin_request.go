package client

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Do sends a request that Admin has no method for, of a kind that any broker answers or
// forwards to the controller. It chooses the version. judge reads each answer, and an
// error from it that package kerr calls retriable has the request sent again.
func (a *Admin) Do(ctx context.Context, request kmsg.Request, judge func(kmsg.Response) error) error {
	return change(ctx, a, kmsg.NameForKey(request.Key()), request, nil, judge)
}
