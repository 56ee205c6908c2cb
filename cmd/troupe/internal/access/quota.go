package access

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

func QuotaCommand(p cli.Process) *cobra.Command {
	return cli.Group("quota", "Limit how fast clients produce and fetch", listQuotas(p), setQuota(p), removeQuota(p))
}

// rateFlags pairs each flag with the key of its rate.
var rateFlags = [][2]string{{"produce", client.ProduceRate}, {"fetch", client.FetchRate}}

type quotaJSON struct {
	User            string             `json:"user,omitempty"`
	DefaultUser     bool               `json:"default_user,omitempty"`
	ClientID        string             `json:"client_id,omitempty"`
	DefaultClientID bool               `json:"default_client_id,omitempty"`
	Rates           map[string]float64 `json:"rates"`
}

func jsonOf(e client.QuotaEntity, rates map[string]float64) quotaJSON {
	return quotaJSON{e.User, e.DefaultUser, e.ClientID, e.DefaultClientID, rates}
}

func showRate(rates map[string]float64, key string) string {
	if rate, set := rates[key]; set {
		return display.Bytes(min(rate, 1<<62)).String() + "/s"
	}
	return ""
}

func listQuotas(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the quotas", Args: cli.Args()}
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		quotas, err := s.Admin.Quotas(ctx)
		if err != nil {
			return err
		}
		listed := []quotaJSON{}
		for _, q := range quotas {
			listed = append(listed, jsonOf(q.Entity, q.Rates))
		}
		part := func(name string, isDefault bool) string {
			if isDefault {
				return "<default>"
			}
			return name
		}
		return s.Print(listed, func(page *display.Page) {
			table := page.Table("USER", "CLIENT-ID", "PRODUCE", "FETCH")
			for _, q := range listed {
				table.Row(part(q.User, q.DefaultUser), part(q.ClientID, q.DefaultClientID), showRate(q.Rates, client.ProduceRate), showRate(q.Rates, client.FetchRate))
			}
		})
	})
}

// entityFlags gives cmd the flags that say whom a quota binds, and a check of them.
func entityFlags(cmd *cobra.Command, e *client.QuotaEntity) (check func() error) {
	flags := cmd.Flags()
	flags.StringVar(&e.User, "user", "", "the user's `NAME`")
	flags.BoolVar(&e.DefaultUser, "default-user", false, "each user who has no quota by name")
	flags.StringVar(&e.ClientID, "client-id", "", "the client's `ID`")
	flags.BoolVar(&e.DefaultClientID, "default-client-id", false, "each client ID that has no quota by name")
	cmd.MarkFlagsMutuallyExclusive("user", "default-user")
	cmd.MarkFlagsMutuallyExclusive("client-id", "default-client-id")
	return func() error {
		e.User = strings.TrimPrefix(e.User, userType)
		switch {
		case *e == client.QuotaEntity{}:
			return errors.New("say whose quota it is with --user, --default-user, --client-id or --default-client-id")
		case flags.Changed("user") && e.User == "", flags.Changed("client-id") && e.ClientID == "":
			return errors.New("a name is empty")
		case e.User == wildcard || e.ClientID == wildcard:
			return errors.New("a quota's names have no wildcard: use --default-user or --default-client-id")
		}
		return nil
	}
}

func setQuota(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "set", Short: "Set a quota", Args: cli.Args(),
		Long:    "Set the bytes a second that clients may produce to, or fetch from, each broker. A rate that is\nnot given stays as it is.",
		Example: "  troupe quota set --user billing --produce 10MB --fetch 20MB\n  troupe quota set --default-user --fetch 50MB",
	}
	var entity client.QuotaEntity
	check, rates := entityFlags(cmd, &entity), make(map[string]float64)
	for _, f := range rateFlags {
		cmd.Flags().String(f[0], "", "the `SIZE` that may be "+strings.TrimSuffix(f[0], "e")+"ed each second, such as 10MB")
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, f := range rateFlags {
			if flag := cmd.Flags().Lookup(f[0]); flag.Changed {
				rate, err := cli.ParseBytes(strings.TrimSuffix(flag.Value.String(), "/s"))
				if err != nil {
					return fmt.Errorf("--%s: %w", f[0], err)
				}
				if rate == 0 {
					return fmt.Errorf("--%s must be above zero: 'troupe quota remove' lifts a quota, and an ACL shuts a client out", f[0])
				}
				rates[f[1]] = float64(rate)
			}
		}
		if len(rates) == 0 {
			return errors.New("give a rate with --produce or --fetch")
		}
		return check()
	}
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		if err := s.Admin.AlterQuota(ctx, entity, rates); err != nil {
			return err
		}
		return s.Print(jsonOf(entity, rates), func(page *display.Page) {
			for _, f := range rateFlags {
				if rate := showRate(rates, f[1]); rate != "" {
					page.Linef("Set the %s quota of %v to %s on each broker.", f[0], entity, rate)
				}
			}
		})
	})
}

func removeQuota(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove", Short: "Remove a quota", Args: cli.Args(),
		Example: "  troupe quota remove --user billing\n  troupe quota remove --default-user --fetch",
	}
	var entity client.QuotaEntity
	check, only := entityFlags(cmd, &entity), make(map[string]*bool)
	for _, f := range rateFlags {
		only[f[1]] = cmd.Flags().Bool(f[0], false, "only the "+f[0]+" rate")
	}
	cmd.PreRunE = func(*cobra.Command, []string) error { return check() }
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		quotas, err := s.Admin.Quotas(ctx)
		if err != nil {
			return err
		}
		var rates map[string]float64
		if i := slices.IndexFunc(quotas, func(q client.Quota) bool { return q.Entity == entity }); i >= 0 {
			rates = quotas[i].Rates
		}
		if *only[client.ProduceRate] || *only[client.FetchRate] {
			maps.DeleteFunc(rates, func(key string, _ float64) bool { return only[key] == nil || !*only[key] })
		}
		if len(rates) == 0 {
			return fmt.Errorf("there is no such quota for %v: see 'troupe quota list'", entity)
		}
		if err := s.Admin.AlterQuota(ctx, entity, nil, slices.Sorted(maps.Keys(rates))...); err != nil {
			return err
		}
		return s.Print(jsonOf(entity, rates), func(page *display.Page) { page.Linef("Removed the quota of %v.", entity) })
	})
}
