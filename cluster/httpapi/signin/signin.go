// Package signin finds out who makes an HTTP request, from a password or a session cookie.
//
// This package is the broker's own and may change in any release.
package signin

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/auth/sasl"
	"github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// passwordTimeout bounds the wait for a password to be checked.
const passwordTimeout = 8 * time.Second

// Authenticator holds one broker's sessions, and its count of wrong passwords.
type Authenticator struct {
	// Broker gives nil until the broker is ready.
	Broker func() *broker.Broker
	Logger *slog.Logger

	sessions sessions
	guesses  guessLimiter
}

// Caller is the sender of one request.
type Caller struct {
	Broker *broker.Broker
	// View is the metadata as it was when the request arrived.
	View    *metadata.View
	Address netip.Addr
	// Principal and Rights are set by [Caller.Identify].
	Principal string
	Rights    auth.Rights

	authenticator *Authenticator
	w             http.ResponseWriter
	r             *http.Request
}

// Caller gives a request's sender, who is not yet identified. It believes no forwarding
// header, since any caller could write one.
func (a *Authenticator) Caller(w http.ResponseWriter, r *http.Request) (*Caller, error) {
	b := a.Broker()
	if b == nil {
		return nil, apierror.Unavailable.New("This broker is still starting.")
	}
	remote, _ := netip.ParseAddrPort(r.RemoteAddr) // Anything but TCP gives the zero address.
	return &Caller{Broker: b, View: b.View(), Address: remote.Addr().Unmap().WithZone(""), authenticator: a, w: w, r: r}, nil
}

// Identify checks the request's password or cookie. Where ACLs are not in force, every caller is anonymous.
func (c *Caller) Identify() error {
	user, password, basic := c.r.BasicAuth()
	switch {
	case !auth.Enforced(c.View):
		c.Principal = auth.Anonymous
	case basic:
		if err := c.checkPassword(user, password); err != nil {
			return err
		}
		c.Principal = auth.Principal(user)
	default:
		s, live := c.authenticator.sessions.find(c.token(), time.Now())
		if !live || s.fingerprint != auth.PasswordFingerprint(c.View, s.user) {
			c.authenticator.sessions.end(c.token())
			return apierror.Unauthenticated.New("Sign in, or send a user's name and password by HTTP Basic authentication.")
		}
		c.Principal = auth.Principal(s.user)
	}
	c.Rights = auth.For(c.View, c.Principal, c.Address.String())
	return nil
}

// RequireCluster refuses a caller who is not allowed an operation on the cluster.
func (c *Caller) RequireCluster(op kmsg.ACLOperation) error {
	if !c.Rights.AllowsCluster(op) {
		return apierror.Forbidden.New("%s needs an ACL that allows %s on the cluster.", c.Principal, op)
	}
	return nil
}

func (c *Caller) checkPassword(user, password string) error {
	guesses := &c.authenticator.guesses
	wait := guesses.record(c.Address, user, false, time.Now())
	if wait == 0 {
		checked := make(chan error, 1)
		c.Broker.Gateway().Authenticator.CheckPassword(c.Address.String(), user, password, func(err error) { checked <- err })
		err := sasl.ErrBusy
		select {
		case err = <-checked:
		case <-c.r.Context().Done():
		case <-time.After(passwordTimeout):
		}
		wrong := errors.Is(err, sasl.ErrBadPassword)
		if err != nil && !wrong {
			return apierror.Unavailable.New("Too many passwords are waiting to be checked. Try again.")
		}
		// Guesses that were sent at the same time have all passed the first check. The rate
		// limit is applied again, so that those beyond it do not learn their result.
		wait = guesses.record(c.Address, user, wrong, time.Now())
		if wait == 0 && wrong {
			// The name is left out, as it is sometimes a password in the wrong field.
			c.authenticator.Logger.Warn("an HTTP sign-in failed", "from", c.Address.String(), loglimit.Key, "HTTP sign-ins")
			return apierror.Unauthenticated.New("The name or the password is wrong.")
		}
	}
	if wait > 0 {
		seconds := int(math.Ceil(wait.Seconds()))
		c.w.Header().Set("Retry-After", strconv.Itoa(seconds))
		return apierror.TooManyGuesses.New("There have been too many wrong passwords. Try again in %d s.", seconds)
	}
	return nil
}

// StartSession checks a password, and gives the browser a cookie to use in its place.
func (c *Caller) StartSession(user, password string) error {
	// The fingerprint is read before the check, so a password that changes meanwhile ends the session.
	fingerprint := auth.PasswordFingerprint(c.View, user)
	if err := c.checkPassword(user, password); err != nil {
		return err
	}
	if fingerprint == "" {
		return apierror.Unavailable.New("The user has only just been made. Try again.")
	}
	c.setCookie(c.authenticator.sessions.start(user, fingerprint, time.Now()), 0)
	c.Principal = auth.Principal(user)
	return nil
}

// EndSession forgets the caller's session, if there is one, and removes its cookie.
func (c *Caller) EndSession() {
	c.authenticator.sessions.end(c.token())
	c.setCookie("", -1)
}

// cookieName differs between the brokers of one host, since cookies ignore ports.
func (c *Caller) cookieName() string {
	return fmt.Sprintf("troupe-%.8s-%d", c.View.ClusterID, c.View.Self)
}

func (c *Caller) token() string {
	if cookie, err := c.r.Cookie(c.cookieName()); err == nil {
		return cookie.Value
	}
	return ""
}

// setCookie sets no Path, so the cookie goes to this API alone, under whatever prefix a proxy gives it.
func (c *Caller) setCookie(token string, maxAge int) {
	http.SetCookie(c.w, &http.Cookie{
		Name: c.cookieName(), Value: token, MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		// Behind a proxy that terminates TLS, only the Origin header shows that the browser uses it.
		Secure: c.r.TLS != nil || strings.HasPrefix(c.r.Header.Get("Origin"), "https://"),
	})
}
