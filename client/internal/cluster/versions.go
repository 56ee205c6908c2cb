package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// WithOptions is a request with constraints on how it is sent.
type WithOptions struct {
	kmsg.Request
	// Min and Max narrow the versions that may be used. A Max of 0 narrows nothing.
	Min, Max int16
	// Wait is how long the broker may hold the request, on top of the request timeout.
	Wait time.Duration
}

type versionRange struct{ min, max int16 }

// supportedVersions pins the requests whose meaning changes with the version, so that a newer kmsg or broker
// cannot move the SDK to a layout that it does not fill in.
var supportedVersions = map[kmsg.Key]versionRange{
	kmsg.Produce:                {3, 12}, // 13 names topics by ID
	kmsg.Fetch:                  {4, 17},
	kmsg.ListOffsets:            {1, 11},
	kmsg.Metadata:               {4, 13}, // before 4, asking about a topic may create it
	kmsg.OffsetCommit:           {2, 9},  // 10 names topics by ID
	kmsg.OffsetFetch:            {2, 9},  // likewise
	kmsg.FindCoordinator:        {1, 3},  // 4 takes a list of keys
	kmsg.AddPartitionsToTxn:     {0, 3},  // 4 passes between brokers
	kmsg.TxnOffsetCommit:        {0, 5},  // 6 names topics by ID
	kmsg.EndTxn:                 {0, 5},
	kmsg.InitProducerID:         {0, 5},
	kmsg.DeleteTopics:           {0, 5}, // 6 takes names and IDs
	kmsg.SASLHandshake:          {1, 1}, // after 0, tokens come without a header
	kmsg.ConsumerGroupHeartbeat: {0, 1},
}

// optionsOf returns a request's options, with the defaults for its API filled in.
func optionsOf(request kmsg.Request) WithOptions {
	t := WithOptions{Request: request}
	if given, ok := request.(*WithOptions); ok {
		t = *given
	}
	if t.Max == 0 || t.Max > t.MaxVersion() {
		t.Max = t.MaxVersion()
	}
	if known, ok := supportedVersions[kmsg.Key(t.Key())]; ok {
		t.Min, t.Max = max(t.Min, known.min), min(t.Max, known.max)
	}
	switch r := t.Request.(type) {
	case *kmsg.FetchRequest:
		t.Wait = max(t.Wait, time.Duration(r.MaxWaitMillis)*time.Millisecond)
	case *kmsg.JoinGroupRequest:
		t.Wait = max(t.Wait, time.Duration(r.RebalanceTimeoutMillis)*time.Millisecond)
	}
	return t
}

// negotiate sets the highest version that both sides speak.
func (c *Conn) negotiate(t WithOptions) error {
	served, ok := c.versions[t.Key()]
	if !ok {
		return fmt.Errorf("%w: %s does not serve %s", ErrUnsupported, c.addr, kmsg.NameForKey(t.Key()))
	}
	version := min(t.Max, served.max)
	if version < max(t.Min, served.min) {
		return fmt.Errorf("%w: %s serves versions %d to %d of %s, and the client needs one of %d to %d",
			ErrUnsupported, c.addr, served.min, served.max, kmsg.NameForKey(t.Key()), t.Min, t.Max)
	}
	t.SetVersion(version)
	return nil
}

// Feature returns the level at which the cluster had finalized a feature when the
// connection was made, or 0.
func (c *Conn) Feature(name string) int16 { return c.features[name] }

// handshake learns what the broker serves, and signs in. It precedes every other use of c.
func (c *Conn) handshake(ctx context.Context) error {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "troupe-go", "1"
	// Every broker since Kafka 2.4 serves version 3, the first that states features.
	c.versions = map[int16]versionRange{request.Key(): {3, 3}}
	if c.cluster.config.Credentials == nil {
		request.UnknownTags.Set(diagnostics.SignInTag, nil)
	}
	answer, err := c.Do(ctx, request)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.ApiVersionsResponse)
	if err := Err(response.ErrorCode, nil); errors.Is(err, kerr.UnsupportedVersion) {
		return fmt.Errorf("%w: %s is older than Kafka 2.4", ErrUnsupported, c.addr)
	} else if err != nil {
		return err
	}
	for _, api := range response.ApiKeys {
		c.versions[api.ApiKey] = versionRange{api.MinVersion, api.MaxVersion}
	}
	c.features = map[string]int16{}
	for _, feature := range response.FinalizedFeatures {
		c.features[feature.Name] = feature.MaxVersionLevel
	}
	if c.cluster.config.Credentials != nil {
		return c.signIn(ctx)
	}
	response.UnknownTags.Each(func(tag uint32, _ []byte) {
		if tag == diagnostics.SignInTag {
			err = fmt.Errorf("%w: %s needs a user and a password, and the client has none", ErrSignIn, c.addr)
		}
	})
	return err
}
