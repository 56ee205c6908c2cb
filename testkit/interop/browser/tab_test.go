//go:build integration

package browser

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var screenshots = flag.String("screenshots", "", "save a picture of each page, wide and narrow, in this `folder`")

func newCluster(t *testing.T, options ...testkit.Option) *testkit.Cluster {
	t.Helper()
	return testkit.NewCluster(t, append(options, testkit.HTTP(), testkit.Logger(slog.New(slog.DiscardHandler)),
		testkit.Setting("balancer.enable", "false"), testkit.Setting("broker.session.timeout.ms", "20000"))...)
}

func connect(t *testing.T, cluster *testkit.Cluster, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(cluster.Addrs()...), kgo.ProducerLinger(0), kgo.MetadataMinAge(10 * time.Millisecond)}, options...)...)
	rig.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

// tab is a browser of its own, pointed at one broker. An exception or a breach of the
// Content-Security-Policy fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
	url string
}

func newTab(t *testing.T, broker *testkit.Broker) *tab {
	t.Helper()
	// chromedp itself turns the sandbox off for root, for whom Chromium would not start.
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(rig.ChromiumPath(t)), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})
	ctx, expire := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		expire()
		listening.Wait()
	})
	b := &tab{t, ctx, broker.URL()}
	b.do(chromedp.EmulateViewport(1280, 800))
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			// Chromium also logs each refusal by the API, which the tests provoke.
			if !strings.Contains(m.URL, "/api/v1/") {
				t.Errorf("the browser says: %s (%s:%d)", m.Text, m.URL, m.Line)
			}
		}
	})
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	rig.Check(b.t, chromedp.Do(b.ctx, steps...))
}

// helpers are in scope for every expression.
const helpers = `const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)], texts = (s) => $$(s).map((e) => e.textContent);`

func (b *tab) eval(expression string) (string, error) {
	return chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf("(() => { %s return JSON.stringify(%s) ?? 'undefined'; })()", helpers, expression)))
}

// await waits until a JavaScript expression has a value.
func (b *tab) await(expression string, want any) {
	b.t.Helper()
	wanted, err := json.Marshal(want)
	rig.Check(b.t, err)
	rig.Eventually(b.t, expression, func() error {
		raw, err := b.eval(expression)
		var got any
		if err == nil {
			err = json.Unmarshal([]byte(raw), &got)
		}
		if again, _ := json.Marshal(got); err != nil || string(again) != string(wanted) {
			page, _ := b.eval(`document.body.innerText`)
			return fmt.Errorf("got %.600s (%w), want %.600s, on the page %.1000s", raw, err, wanted, page)
		}
		return nil
	})
}

func (b *tab) sees(text string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`$("main").innerText.includes(%q)`, text), true)
}

// open loads the console at a deep link.
func (b *tab) open(link string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.url + "/#" + link))
	b.await(`!!$("h1") && !$("[aria-busy]")`, true)
}

// follow goes to a link without loading the console again.
func (b *tab) follow(link string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`($("h1").remove(), location.hash = %q, true)`, link), true)
	b.await(`!!$("h1") && !$("[aria-busy]")`, true)
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`($(%q).click(), true)`, selector), true)
}

// press types into an element with the keyboard. "\r" is Enter.
func (b *tab) press(selector, keys string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`($(%q).focus(), true)`, selector), true)
	b.do(chromedp.KeyEvent(keys))
}

func (b *tab) choose(name, value string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`((e) => (e.value = %q, e.dispatchEvent(new Event("change"))))($("[name=%s]"))`, value, name), true)
}

func (b *tab) prefer(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	rig.Check(b.t, err)
}

// inspect checks the page at the width of a phone and of a laptop: nothing sticks out,
// and a screen reader has a name for each control.
func (b *tab) inspect(name string) {
	b.t.Helper()
	b.await(`$$("a, button, input, select, textarea, [role=img]").filter((e) => !e.ariaLabel && !e.textContent.trim() && !e.labels?.length).map((e) => e.tagName)`, []string{})
	b.await(`/\b(undefined|NaN|\[object)\b/.test($("main").innerText)`, false)
	for _, screen := range []struct {
		name          string
		width, height int64
	}{{"narrow", 390, 844}, {"wide", 1280, 800}} {
		b.do(chromedp.EmulateViewport(screen.width, screen.height))
		b.await(`[innerWidth, $$("html, .scroll, dialog").filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.tagName)]`, []any{screen.width, []string{}})
		if *screenshots != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
			rig.Check(b.t, err)
			rig.Check(b.t, os.MkdirAll(*screenshots, 0o755))
			rig.Check(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+screen.name+".png"), picture, 0o644))
		}
	}
}
