package console

import "github.com/troupe-mq/troupe/cluster/auth"

type sessionAnswer struct {
	// Required says whether the API needs a sign-in.
	Required bool `json:"required"`
	// Principal is null for a caller who has yet to sign in.
	Principal *string `json:"principal"`
}

func (c *call) session() sessionAnswer {
	switch {
	case !auth.Enforced(c.View):
		return sessionAnswer{false, new(auth.Anonymous)}
	case c.Principal == "":
		return sessionAnswer{true, nil}
	}
	return sessionAnswer{true, &c.Principal}
}

func describeSession(c *call) (any, error) {
	err := c.Identify()
	if _, _, sentPassword := c.r.BasicAuth(); err != nil && sentPassword {
		return nil, err
	}
	return c.session(), nil
}

func startSession(c *call) (any, error) {
	var given struct {
		User     string `json:"user"`
		Password string `json:"password"`
	}
	err := c.decodeBody(&given)
	if err == nil && auth.Enforced(c.View) {
		err = c.StartSession(given.User, given.Password)
	}
	return c.session(), err
}

func endSession(c *call) (any, error) {
	c.EndSession()
	return c.session(), nil
}
