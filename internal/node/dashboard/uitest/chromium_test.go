package uitest

import (
	"os"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"

	"github.com/coordd/coordd/internal/testing/harnesstest"
)

type chromium struct{ page *rod.Page }

// openChromium starts a browser that can reach only 127.0.0.1.
func openChromium(t *testing.T, c *harnesstest.Cluster) tab {
	argv := []string{
		program(t, "CHROMIUM", "chromium"),
		"--headless",
		"--disable-gpu",
		"--disable-quic",
		"--no-first-run",
		"--disable-sync",
		"--hide-scrollbars",
		"--disable-background-networking",
		"--disable-component-update",
		"--disable-dev-shm-usage",
		"--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-port=0",
		"--user-data-dir=" + c.Path("chromium"),
	}
	if os.Geteuid() == 0 {
		argv = append(argv, "--no-sandbox")
	}
	process, err := c.Spawn("chromium", append(argv, "about:blank")...)
	c.Must(err)
	driver := rod.New().ControlURL(printed(c, process, `ws://\S+`)).NoDefaultDevice()
	c.Must(driver.Connect())
	t.Cleanup(func() {
		_ = driver.Close()
		select {
		case <-process.Done():
		case <-time.After(time.Minute):
		}
	})
	b := chromium{driver.MustPage().Context(c.Ctx)}
	b.page.MustEvalOnNewDocument(watchFaults)
	b.resize(1280, 900)
	return tab{b, t, c}
}

func (b chromium) navigate(url string) { b.page.MustNavigate(url).MustWaitLoad() }

func (b chromium) evaluate(expression string) (string, error) {
	result, err := b.page.Eval("() => " + expression)
	if err != nil {
		return "", err
	}
	return result.Value.Str(), nil
}

func (b chromium) resize(width, height int) { b.page.MustSetViewport(width, height, 1, false) }

func (b chromium) tap(x, y int) { b.page.Touch.MustTap(float64(x), float64(y)) }

func (b chromium) press(keys string) {
	for _, key := range keys {
		b.page.Keyboard.MustType(input.Key(key))
	}
}

func (b chromium) screenshot() []byte { return b.page.MustScreenshot() }
