package chaos

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/coordd/coordd/internal/harness"
)

// logs are files that grow, and that are rotated as logrotate does it.
type logs struct {
	dir    string
	writes int
}

const logFiles, writesPerRotation = 3, 40

// write appends to the next file in turn. The text is cut in two, so that a reader may meet half a line.
func (l *logs) write(text []byte) error {
	l.writes++
	path := filepath.Join(l.dir, fmt.Sprintf("app%d.log", l.writes%logFiles))
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = f.Write(text[:len(text)/2])
	_, rest := f.Write(text[len(text)/2:])
	if err = errors.Join(err, rest, f.Close()); err != nil || l.writes%writesPerRotation > 0 {
		return err
	}
	rotation := l.writes / writesPerRotation
	rotated := fmt.Sprint(path, ".", rotation)
	if err := os.Rename(path, rotated); err != nil || rotation%2 == 0 {
		return err
	}
	return pack(rotated)
}

// pack replaces a file by its gzip.
func pack(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(text)
	return errors.Join(err, w.Close(), os.WriteFile(path+".gz", packed.Bytes(), 0o644), os.Remove(path))
}

// setUpFollow copies logs with pipe --follow. In a run with S3 the copy goes there.
func (r *round) setUpFollow(_ context.Context, j *job) error {
	to, collect := j.output(), func(context.Context) error { return j.consume() }
	if b := r.fleet.bucket; b != nil {
		to = b.url + "/" + j.name
		collect = func(ctx context.Context) error { return download(ctx, to, "part-", j.consumed()) }
	}
	r.runPipe(j, j.input(), to, "--follow", "--glob", "*.log")
	in, lines := &logs{dir: j.input()}, 0
	j.feed = func(context.Context) error {
		var text []byte
		for range 10 {
			lines++
			text = fmt.Appendf(text, "line %d of %s\n", lines, j.name)
		}
		return in.write(text)
	}
	j.checkOutput = func(ctx context.Context) error {
		if err := collect(ctx); err != nil {
			return err
		}
		return harness.SameLines(j.input(), j.consumed())
	}
	return nil
}

// setUpSessions runs examples/sessions. Only a timer gets a user's last clicks into the output, since the input never
// ends.
func (r *round) setUpSessions(_ context.Context, j *job) error {
	j.operators = []string{"sessions"}
	j.command = []string{
		r.programs.path("sessions"), "-job", j.name, "-in", j.input(), "-out", j.output(),
		"-rejects", filepath.Join(j.dir, "rejects"), "-gap", "1s",
	}
	in, dice, clicks, want := &logs{dir: j.input()}, r.fork(), 0, map[string]int{}
	j.feed = func(context.Context) error {
		var text []byte
		for range 10 {
			// Each user clicks a few times in a few seconds, and then never again.
			clicks++
			user := fmt.Sprint("user", clicks/4+dice.IntN(80))
			want[user]++
			text = fmt.Appendf(text, `{"user":%q,"page":"/%d"}`+"\n", user, clicks)
		}
		return in.write(text)
	}
	j.checkOutput = func(context.Context) error {
		got := map[string]int{}
		err := j.eachOutputLine(func(line []byte) error {
			var session struct {
				User   string
				Clicks int
			}
			err := json.Unmarshal(line, &session)
			got[session.User] += session.Clicks
			return err
		})
		return errors.Join(err, compareCounts("user", got, want))
	}
	return nil
}
