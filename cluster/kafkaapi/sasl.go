package kafkaapi

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth/sasl"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

var _ = register(API{
	Key: kmsg.SASLHandshake, Max: 1, MaxFrame: smallFrame,
	layout: layout{str},
	access: anyone,
	refuse: codeAt(func(r *kmsg.SASLHandshakeResponse) *int16 { return &r.ErrorCode }),
	handle: handler((*exchange).saslHandshake),
})

func (x *exchange) saslHandshake(request *kmsg.SASLHandshakeRequest) {
	session := x.conn.signIn
	if session == nil {
		x.refuse(request, kerr.IllegalSaslState.Code)
		return
	}
	response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
	response.SupportedMechanisms = session.Settings.Mechanisms
	next := sasl.WantsAuthenticate
	if request.Version == 0 {
		next = sasl.WantsBareToken
	}
	if err := session.Handshake(request.Mechanism, next); err != nil {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		x.refuseSignIn(response, err)
		return
	}
	x.respond(response)
}

var _ = register(API{
	Key: kmsg.SASLAuthenticate, Max: 2, MaxFrame: smallFrame,
	layout: layout{blob},
	access: anyone,
	refuse: refusal(func(_ *kmsg.SASLAuthenticateRequest, r *kmsg.SASLAuthenticateResponse, code messages.Code) {
		r.ErrorCode, r.SASLAuthBytes = code, []byte{}
	}),
	handle: handler((*exchange).saslAuthenticate),
})

func (x *exchange) saslAuthenticate(request *kmsg.SASLAuthenticateRequest) {
	if session := x.conn.signIn; session != nil && session.Phase() == sasl.WantsAuthenticate {
		x.answerToken(request.SASLAuthBytes, request.ResponseKind().(*kmsg.SASLAuthenticateResponse))
	} else {
		x.refuse(request, kerr.IllegalSaslState.Code)
	}
}

// answerToken gives the session a token. response is nil for a token that came without a header.
func (x *exchange) answerToken(token []byte, response *kmsg.SASLAuthenticateResponse) {
	session := x.conn.signIn
	session.Step(token, func(result sasl.Result) {
		defer x.contain()
		switch {
		case result.Unchecked:
			// Clients give up for good on a refusal, and come back after a lost connection.
			x.fail(signInError("%w", result.Err))
		case result.Err != nil && response == nil:
			x.refuseSignIn(nil, result.Err)
		case result.Err != nil:
			response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Authentication failed: "+result.Err.Error())
			x.refuseSignIn(response, result.Err)
		case response == nil:
			bare := transport.NewResponse()
			bare.Frame = wire.AppendToken(bare.Frame, result.Reply)
			x.send(bare)
		default:
			response.SASLAuthBytes = []byte(result.Reply)
			if result.User != "" {
				response.SessionLifetimeMillis = session.Settings.Lifetime.Milliseconds()
			}
			x.respond(response)
		}
	})
}

// refuseSignIn sends response, if there is one, and closes the connection.
func (x *exchange) refuseSignIn(response kmsg.Response, reason error) {
	x.conn.signIn.Fail(func() {
		// Rejecting first keeps any request that the client has sent ahead from starting.
		x.conn.pipeline.Reject(signInError("%w", reason))
		if response != nil {
			x.respond(response)
		} else {
			x.send(nil)
		}
	})
}

func signInError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", transport.ErrSignIn, fmt.Errorf(format, args...))
}

// startBeforeSignIn serves a client that has no active session. It may only take the next step of signing in.
func (c *connection) startBeforeSignIn(frame []byte, carrier *stage.Carrier) {
	x, phase := &exchange{conn: c}, c.signIn.Phase()
	if !c.pipeline.Start(&x.Slot, x, false) {
		return
	}
	defer x.contain()
	if phase == sasl.WantsBareToken {
		x.answerToken(frame, nil)
		return
	}
	header, api, err := ParseRequest(frame)
	x.correlationID = header.CorrelationID
	versions := phase == sasl.WantsHandshake && header.Key == kmsg.ApiVersions
	switch {
	case versions && errors.Is(err, wire.ErrUnsupported):
		x.respond(unsupportedAPIVersions(api))
	case err != nil:
		x.fail(signInError("%w", err))
	case versions, api.Key == kmsg.SASLHandshake && phase != sasl.WantsAuthenticate, api.Key == kmsg.SASLAuthenticate && phase == sasl.WantsAuthenticate:
		x.startMeter(api)
		x.dispatch(api, &header, carrier, 0)
	case phase == sasl.SignedIn:
		x.fail(signInError("%s sent %s after connections.max.reauth.ms, without signing in again", c.origin.Principal, api.Key.Name()))
	default:
		x.fail(signInError("%s came out of turn; is the client set to use SASL?", api.Key.Name()))
	}
}

var _ = register(API{
	Key: kmsg.DescribeUserSCRAMCredentials, Max: 0, MaxFrame: smallFrame,
	layout: layout{structs(str)},
	access: onCluster(opDescribe),
	refuse: refusal(func(q *kmsg.DescribeUserSCRAMCredentialsRequest, r *kmsg.DescribeUserSCRAMCredentialsResponse, code messages.Code) {
		r.ErrorCode = code
		r.Results = each(q.Users, func(_ kmsg.DescribeUserSCRAMCredentialsRequestUser, out *kmsg.DescribeUserSCRAMCredentialsResponseResult) {
			out.ErrorCode = code
		})
	}),
	handle: handler((*exchange).describeUsers),
})

// describeUsers tells which credentials users have, and nothing of what is in them.
func (x *exchange) describeUsers(request *kmsg.DescribeUserSCRAMCredentialsRequest) {
	access, response := &x.view().Access, request.ResponseKind().(*kmsg.DescribeUserSCRAMCredentialsResponse)
	var names []string
	asked := make(map[string]int)
	for _, user := range request.Users {
		asked[user.Name]++
		if asked[user.Name] == 1 {
			names = append(names, user.Name)
		}
	}
	if len(names) == 0 {
		for user := range access.Users.All() {
			names = append(names, user.Name)
		}
	}
	for _, name := range names {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		switch user := access.User(name); {
		case asked[name] > 1:
			result.ErrorCode, result.ErrorMessage = kerr.DuplicateResource.Code, new("The request names the user twice.")
		case user == nil:
			result.ErrorCode, result.ErrorMessage = kerr.ResourceNotFound.Code, new("There is no such user.")
		default:
			for _, c := range user.Credentials {
				result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
					Mechanism: int8(c.Mechanism), Iterations: c.Iterations,
				})
			}
		}
		response.Results = append(response.Results, result)
	}
	x.respond(response)
}

var _ = register(API{
	Key: kmsg.AlterUserSCRAMCredentials, Max: 0, MaxFrame: smallFrame,
	layout: layout{structs(str, i8), structs(str, i8, i32, blob, blob)},
	access: onCluster(opAlter),
	refuse: refusal(func(q *kmsg.AlterUserSCRAMCredentialsRequest, r *kmsg.AlterUserSCRAMCredentialsResponse, code messages.Code) {
		seen := make(map[string]bool)
		add := func(user string) {
			if !seen[user] {
				seen[user], r.Results = true, append(r.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code})
			}
		}
		for _, deletion := range q.Deletions {
			add(deletion.Name)
		}
		for _, upsertion := range q.Upsertions {
			add(upsertion.Name)
		}
	}),
	handle: toController,
})
