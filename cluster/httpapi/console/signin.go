package console

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
)

type sessionAnswer struct {
	// Required says whether the API needs a sign-in.
	Required bool `json:"required"`
	// Principal is null for a caller who has yet to sign in.
	Principal *string `json:"principal"`
}

func unauthenticated(message string) *problem {
	return problemf(http.StatusUnauthorized, "unauthenticated", "%s", message)
}

// identify gives the caller's principal.
func (c *Console) identify(call *call) (string, error) {
	if !auth.Enforced(call.view) {
		return auth.Anonymous, nil
	}
	if user, password, given := call.r.BasicAuth(); given {
		return auth.Principal(user), c.checkPassword(call, user, password)
	}
	if cookie, err := call.r.Cookie(cookieName(call)); err == nil {
		if s, live := c.sessions.find(cookie.Value, time.Now()); live && s.stamp == auth.Stamp(call.view, s.user) {
			return auth.Principal(s.user), nil
		}
		c.sessions.end(cookie.Value)
	}
	return "", unauthenticated("Sign in, or send a user's name and password by HTTP Basic authentication.")
}

func (c *Console) checkPassword(call *call, user, password string) error {
	wait := c.guesses.wait(call.address, user, time.Now())
	if wait == 0 {
		verdict := make(chan error, 1)
		call.node.Gateway().CheckPassword(call.address.String(), user, password, func(err error) { verdict <- err })
		var err error
		select {
		case err = <-verdict:
		case <-call.ctx.Done():
			err = kafkaapi.ErrBusy
		}
		wrong := errors.Is(err, kafkaapi.ErrBadPassword)
		if err != nil && !wrong {
			return unavailable("Too many passwords are waiting to be checked. Try again.")
		}
		// Guesses that were sent together have all come this far. Those past the
		// allowance must not learn their result.
		wait = c.guesses.settle(call.address, user, wrong, time.Now())
		if wait == 0 && wrong {
			// The name is left out, as it is sometimes a password in the wrong field.
			c.config.Logger.Warn("an HTTP sign-in failed", "from", call.address.String(), loglimit.Key, "HTTP sign-ins")
			return unauthenticated("The name or the password is wrong.")
		}
	}
	if wait > 0 {
		seconds := int(math.Ceil(wait.Seconds()))
		call.w.Header().Set("Retry-After", strconv.Itoa(seconds))
		return problemf(http.StatusTooManyRequests, "too_many_guesses", "There have been too many wrong passwords. Try again in %d s.", seconds)
	}
	return nil
}

// cookieName tells apart brokers on one host, since cookies ignore ports.
func cookieName(call *call) string {
	return fmt.Sprintf("troupe-%.8s-%d", call.view.ClusterID, call.view.Self)
}

// setCookie with no token removes the cookie.
func setCookie(call *call, token string) {
	cookie := &http.Cookie{
		Name: cookieName(call), Value: token, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		// Behind a proxy that ends TLS, the browser's own word says what it uses.
		Secure: call.r.TLS != nil || strings.HasPrefix(call.r.Header.Get("Origin"), "https://"),
	}
	if token == "" {
		cookie.MaxAge = -1
	}
	// With no Path the cookie goes to this API alone, under whatever prefix a proxy gives it.
	http.SetCookie(call.w, cookie)
}

func (c *Console) describeSession(call *call) (any, error) {
	answer := sessionAnswer{Required: auth.Enforced(call.view)}
	principal, err := c.identify(call)
	if err == nil {
		answer.Principal = &principal
	} else if _, _, basic := call.r.BasicAuth(); basic {
		return nil, err
	}
	return answer, nil
}

func (c *Console) startSession(call *call) (any, error) {
	var given struct {
		User     string `json:"user"`
		Password string `json:"password"`
	}
	if err := call.decodeBody(&given); err != nil {
		return nil, err
	}
	if !auth.Enforced(call.view) {
		return sessionAnswer{Principal: new(auth.Anonymous)}, nil
	}
	// The stamp is older than the check, so a password that changes meanwhile ends the session.
	stamp := auth.Stamp(call.view, given.User)
	if err := c.checkPassword(call, given.User, given.Password); err != nil {
		return nil, err
	}
	if stamp == "" {
		return nil, unavailable("The user has only just been made. Try again.")
	}
	setCookie(call, c.sessions.start(given.User, stamp, time.Now()))
	return sessionAnswer{Required: true, Principal: new(auth.Principal(given.User))}, nil
}

func (c *Console) endSession(call *call) (any, error) {
	if cookie, err := call.r.Cookie(cookieName(call)); err == nil {
		c.sessions.end(cookie.Value)
	}
	setCookie(call, "")
	if !auth.Enforced(call.view) {
		return sessionAnswer{Principal: new(auth.Anonymous)}, nil
	}
	return sessionAnswer{Required: true}, nil
}
