package settings

import (
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// StandardAuthorizer is the one value of authorizer.class.name: Kafka's own.
const StandardAuthorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"

// MaxNameBytes bounds a user's name, and each text in an ACL or a quota.
const MaxNameBytes = 1024

// Access is the settings of access control.
type Access struct {
	// Enforced says that ACLs are in force: authorizer.class.name is set, or a
	// listener authenticates its clients.
	Enforced bool
	// SuperUsers are principals, such as "User:admin".
	SuperUsers []string
	// AllowIfNoACL opens a resource that no ACL covers to everybody.
	AllowIfNoACL bool
	// A client that has been idle may use its quota for all but one of QuotaWindows at once.
	QuotaWindows int32
	QuotaWindow  time.Duration

	bootstrap Secret
}

// Bootstrap gives the user that bootstrap.user names, if it is set.
func (a *Access) Bootstrap() (name, password string, set bool) {
	return strings.Cut(a.bootstrap.Reveal(), ":")
}

const bootstrapKey = "bootstrap.user"

func accessKeys(a *Access) []key {
	return []key{
		{name: "authorizer.class.name", parser: toggle(&a.Enforced, StandardAuthorizer, "", "empty, or "+StandardAuthorizer),
			doc: "Puts ACLs in force even though no listener authenticates. Once one does, they are in force whatever this says."},
		{name: "super.users", parser: principals(&a.SuperUsers),
			doc: "Principals that no ACL binds, such as `User:admin;User:ops`."},
		{name: "allow.everyone.if.no.acl.found", def: "false", parser: boolean(&a.AllowIfNoACL),
			doc: "Whether a resource that no ACL covers is open to everybody, rather than to super users alone."},
		{name: bootstrapKey, parser: secret(&a.bootstrap),
			doc: "`NAME:PASSWORD` makes a super user, for both SCRAM mechanisms, before the broker is ready. Each name is made once in a cluster's life."},
		{name: "quota.window.num", def: "11", parser: integer(&a.QuotaWindows, 1),
			doc: "A client that has been idle may use one window fewer than this of its quota at once. At 1 there is no burst."},
		{name: "quota.window.size.seconds", def: "1", parser: duration[int32](&a.QuotaWindow, time.Second, 1),
			doc: "The length of such a window."},
	}
}

// principals splits at semicolons, because a certificate's name has commas.
func principals(field *[]string) parser {
	return parser{kmsg.ConfigTypeString, described("a list of TYPE:NAME, with semicolons between"), func(value string) bool {
		var parsed []string
		for item := range strings.SplitSeq(value, ";") {
			item = strings.TrimSpace(item)
			if strings.Contains(item, ":") {
				parsed = append(parsed, item)
			} else if item != "" {
				return false
			}
		}
		return storeIf(true, field, parsed)
	}}
}

// checkBootstrapUser checks bootstrap.user, with errors that do not quote its password.
func (a *Access) checkBootstrapUser() error {
	switch name, password, _ := a.Bootstrap(); {
	case a.bootstrap.text != nil && (name == "" || len(name) > MaxNameBytes || password == ""):
		return errors.New(bootstrapKey + " (TROUPE_BOOTSTRAP_USER) must be NAME:PASSWORD, with neither empty")
	case name == "ANONYMOUS":
		return errors.New(bootstrapKey + " may not be ANONYMOUS, which is every client that has not signed in")
	}
	return nil
}
