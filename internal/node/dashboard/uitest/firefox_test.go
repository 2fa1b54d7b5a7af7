package uitest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/cdp"

	"github.com/coordd/coordd/internal/testing/harnesstest"
)

// firefox speaks WebDriver BiDi, one command at a time.
type firefox struct {
	c       *harnesstest.Cluster
	socket  *cdp.WebSocket
	context string
	lastID  int
}

type object = map[string]any

// offlinePreferences send all but loopback to a proxy port that the test holds and nobody listens on.
const offlinePreferences = `
user_pref("network.proxy.type", 1);
user_pref("network.proxy.socks", "127.0.0.1");
user_pref("network.proxy.socks_port", %s);
user_pref("network.proxy.failover_direct", false);
user_pref("network.proxy.allow_bypass", false);
user_pref("network.dns.disabled", true);
user_pref("network.trr.mode", 5);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("datareporting.healthreport.uploadEnabled", false);
user_pref("toolkit.telemetry.enabled", false);
user_pref("dom.w3c_touch_events.enabled", 1);
`

func openFirefox(t *testing.T, c *harnesstest.Cluster) tab {
	nowhere, err := c.FreeAddr()
	c.Must(err)
	_, port, _ := net.SplitHostPort(nowhere)
	c.Must(os.Mkdir(c.Path("firefox"), 0o755))
	c.Must(os.WriteFile(c.Path("firefox/user.js"), fmt.Appendf(nil, offlinePreferences, port), 0o644))
	process, err := c.Spawn("firefox", "env", "HOME="+c.Path("firefox"), program(t, "FIREFOX", "firefox"),
		"--headless", "--no-remote", "--profile", c.Path("firefox"), "--remote-debugging-port", "0")
	c.Must(err)
	b := &firefox{c: c, socket: &cdp.WebSocket{}}
	// Firefox wants a key of 16 bytes, which the library's own is not.
	key := http.Header{"Sec-WebSocket-Key": {strings.Repeat("A", 22) + "=="}}
	c.Must(b.socket.Connect(c.Ctx, printed(c, process, `ws://\S+`)+"/session", key))
	t.Cleanup(func() {
		_ = b.call("browser.close", object{}, nil)
		select {
		case <-process.Done():
		case <-time.After(time.Minute):
		}
	})
	var created struct{ Context string }
	c.Must(b.call("session.new", object{"capabilities": object{}}, nil))
	c.Must(b.call("script.addPreloadScript", object{"functionDeclaration": "() => {" + watchFaults + "}"}, nil))
	c.Must(b.call("browsingContext.create", object{"type": "tab"}, &created))
	b.context = created.Context
	b.resize(1280, 900)
	return tab{b, t, c}
}

// call decodes the command's result into result, unless that is nil.
func (b *firefox) call(method string, params object, result any) error {
	b.lastID++
	request, err := json.Marshal(object{"id": b.lastID, "method": method, "params": params})
	if err != nil {
		return err
	}
	if err := b.socket.Send(request); err != nil {
		return err
	}
	data, err := b.socket.Read()
	if err != nil {
		return err
	}
	reply := struct {
		Type   string
		Result any
	}{Result: result}
	if err := json.Unmarshal(data, &reply); err != nil || reply.Type != "success" {
		return errors.Join(err, fmt.Errorf("%s: %.500s", method, data))
	}
	return nil
}

// do is call for a command about the tab.
func (b *firefox) do(method string, params object, result any) {
	params["context"] = b.context
	b.c.Must(b.call(method, params, result))
}

func (b *firefox) navigate(url string) {
	b.do("browsingContext.navigate", object{"url": url, "wait": "complete"}, nil)
}

func (b *firefox) evaluate(expression string) (string, error) {
	var reply struct {
		Result           struct{ Value string }
		ExceptionDetails *struct{ Text string }
	}
	err := b.call("script.evaluate",
		object{"expression": expression, "awaitPromise": true, "target": object{"context": b.context}}, &reply)
	if reply.ExceptionDetails != nil {
		err = errors.New(reply.ExceptionDetails.Text)
	}
	return reply.Result.Value, err
}

func (b *firefox) resize(width, height int) {
	b.do("browsingContext.setViewport", object{"viewport": object{"width": width, "height": height}}, nil)
}

func (b *firefox) tap(x, y int) {
	b.perform(
		object{"type": "pointer", "id": "finger", "parameters": object{"pointerType": "touch"}, "actions": []object{
			{
				"type": "pointerMove",
				"x":    x,
				"y":    y,
			},
			{"type": "pointerDown", "button": 0},
			{"type": "pointerUp", "button": 0},
		}},
	)
}

func (b *firefox) press(keys string) {
	var actions []object
	for _, key := range strings.NewReplacer("\t", "\uE004", "\r", "\uE007").Replace(keys) {
		actions = append(actions,
			object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	b.perform(object{"type": "key", "id": "keyboard", "actions": actions})
}

func (b *firefox) perform(source object) {
	b.do("input.performActions", object{"actions": []object{source}}, nil)
}

func (b *firefox) screenshot() []byte {
	var reply struct{ Data []byte }
	b.do("browsingContext.captureScreenshot", object{}, &reply)
	return reply.Data
}
