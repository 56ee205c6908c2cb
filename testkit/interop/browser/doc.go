// Package browser tests the web console in headless Chromium. Its tests need the
// build tag integration. With -screenshots DIR they save a picture of each page.
//
// This package is the broker's own and may change in any release.
package browser
