package httpapi

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/cluster/httpapi/signin"
)

// contentPolicy lets the pages load only their own files, and makes the browser refuse every
// way of turning a string into markup or code.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var crossOrigin http.CrossOriginProtection

// guard decides which requests reach a handler.
type guard struct {
	config        Config
	authenticator *signin.Authenticator
}

// sameSite keeps a page of another site from using a browser that can reach the broker.
// It applies whether or not there is a sign-in.
func (g guard) sameSite(next http.Handler) apierror.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		if !expectedHost(r.Host, slices.Concat(g.config.Hosts, g.config.Settings().HTTPAllowedHosts)) {
			return apierror.UnexpectedHost.New("This broker is not known as %.260q. Use its IP address, or add the name to the setting http.allowed.hosts.", r.Host)
		}
		if crossOrigin.Check(r) != nil {
			return apierror.CrossSite.New("A page of another site may not write to this broker.")
		}
		next.ServeHTTP(w, r)
		return nil
	}
}

// requireCluster is sameSite and, where ACLs are in force, also requires an operation on the cluster.
func (g guard) requireCluster(op kmsg.ACLOperation, next http.Handler) http.Handler {
	return g.sameSite(apierror.Handler(func(w http.ResponseWriter, r *http.Request) error {
		if g.config.Settings().Access.Enforced {
			caller, err := g.authenticator.Caller(w, r)
			if err == nil {
				err = caller.Identify()
			}
			if err == nil {
				err = caller.RequireCluster(op)
			}
			if err != nil {
				return err
			}
		}
		next.ServeHTTP(w, r)
		return nil
	}))
}

// expectedHost stops DNS rebinding, in which a site points its own name at the broker.
// Such an attack needs a name, so any IP address passes.
func expectedHost(header string, names []string) bool {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host = strings.TrimSuffix(strings.TrimPrefix(header, "["), "]")
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" {
		return true
	}
	return host != "" && slices.ContainsFunc(names, func(name string) bool {
		if domain, wild := strings.CutPrefix(name, "*."); wild {
			return strings.HasSuffix(host, "."+domain)
		}
		return strings.EqualFold(host, strings.TrimSuffix(name, "."))
	})
}
