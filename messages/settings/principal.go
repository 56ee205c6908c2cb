package settings

import (
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// PrincipalRules is ssl.principal.mapping.rules.
type PrincipalRules []principalRule

// principalRule keeps a subject as it is if it has no pattern.
type principalRule struct {
	// whole is pattern, anchored at both ends.
	pattern, whole *regexp.Regexp
	template       string
	recase         func(string) string
}

// User gives the name that the first matching rule makes of a certificate's subject.
func (rules PrincipalRules) User(subject string) (name string, ok bool) {
	for _, r := range rules {
		if r.pattern == nil {
			return subject, subject != ""
		}
		if r.whole.MatchString(subject) {
			name = r.recase(r.pattern.ReplaceAllString(subject, r.template))
			return name, name != ""
		}
	}
	return "", false
}

var (
	// A slash inside either part of a rule has a backslash before it.
	ruleSyntax = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)
	// javaTemplate finds what Java's replacements spell otherwise than Go's.
	javaTemplate = regexp.MustCompile(`\\.|\$[0-9]`)
)

func principalRules(field *PrincipalRules) parser {
	valid := described("a list of DEFAULT and RULE:PATTERN/REPLACEMENT/[L or U], with patterns in RE2's syntax")
	return parser{kmsg.ConfigTypeString, valid, func(value string) bool {
		var rules PrincipalRules
		for len(rules) == 0 || value != "" {
			parts := ruleSyntax.FindStringSubmatch(value)
			if parts == nil {
				return false
			}
			rule, ok := newPrincipalRule(parts)
			if !ok {
				return false
			}
			rules, value = append(rules, rule), value[len(parts[0]):]
		}
		*field = rules
		return true
	}}
}

func newPrincipalRule(parts []string) (r principalRule, ok bool) {
	if strings.HasPrefix(strings.TrimSpace(parts[0]), "DEFAULT") {
		return r, true
	}
	var err error
	if r.pattern, err = regexp.Compile(parts[1]); err != nil {
		return r, false
	}
	if r.whole, err = regexp.Compile("^(?:" + parts[1] + ")$"); err != nil {
		return r, false
	}
	ok = true
	r.template = javaTemplate.ReplaceAllStringFunc(parts[2], func(found string) string {
		if found[0] == '\\' {
			return strings.ReplaceAll(found[1:], "$", "$$")
		}
		ok = ok && int(found[1]-'0') <= r.pattern.NumSubexp()
		return "${" + found[1:] + "}"
	})
	r.recase = map[string]func(string) string{"": strings.Clone, "L": strings.ToLower, "U": strings.ToUpper}[parts[3]]
	return r, ok
}
