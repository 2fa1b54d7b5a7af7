package flinktest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"path"
	"time"
)

// Submit runs a job of Jars.Jobs through Flink's REST API, which spares a client's JVM, and returns its id.
func (c *Cluster) Submit(ctx context.Context, class string, settings Settings, args ...string) (string, error) {
	jar, err := os.ReadFile(c.jars.Jobs)
	if err != nil {
		return "", err
	}
	// Writes to a buffer do not fail.
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("jarfile", "jobs.jar")
	_, _ = file.Write(jar)
	_ = form.Close()
	var answer struct{ Filename, JobID string }
	if err := c.rest(ctx, http.MethodPost, "/jars/upload", form.FormDataContentType(), &body, &answer); err != nil {
		return "", err
	}
	run, err := json.Marshal(
		map[string]any{"entryClass": class, "programArgsList": args, "flinkConfiguration": settings},
	)
	if err != nil {
		return "", err
	}
	err = c.rest(ctx, http.MethodPost, "/jars/"+path.Base(answer.Filename)+"/run", "application/json",
		bytes.NewReader(run), &answer)
	return answer.JobID, err
}

// Cancel cancels a job, and waits for its end.
func (c *Cluster) Cancel(ctx context.Context, job string) error {
	began := time.Now()
	err := c.rest(ctx, http.MethodPatch, "/jobs/"+job, "application/json", http.NoBody, &struct{}{})
	if err == nil {
		_, err = c.Await(ctx, Ended, began, 1)
	}
	return err
}

// rest calls the JobManager that was last granted leadership, once that knows that it leads.
func (c *Cluster) rest(ctx context.Context, method, route, contentType string, body io.Reader, answer any) error {
	var leader string
	err := Until(ctx, "a JobManager that serves requests", func() (bool, error) {
		grants, err := c.Events(Granted, time.Time{})
		if len(grants) == 0 {
			return false, err
		}
		leader = grants[len(grants)-1].URL
		return call(ctx, http.MethodGet, leader+"/overview", "application/json", http.NoBody, &struct{}{}) == nil, nil
	})
	if err != nil {
		return err
	}
	return call(ctx, method, leader+route, contentType, body, answer)
}

func call(ctx context.Context, method, url, contentType string, body io.Reader, answer any) error {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", contentType)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= 300 {
		text, _ := io.ReadAll(resp.Body) // The status is the error, with or without its text.
		return fmt.Errorf("%s %s: %s: %s", method, url, resp.Status, text)
	}
	return json.NewDecoder(resp.Body).Decode(answer)
}
