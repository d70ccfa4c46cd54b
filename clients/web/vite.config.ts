import { defineConfig } from "vite";

export default defineConfig({
  resolve: { tsconfigPaths: true },
  build: {
    outDir: "../../services/host/interlock_host/http/console_assets",
    emptyOutDir: true,
    license: { fileName: "licenses.txt" },
    modulePreload: false,
    cssTarget: ["chrome123", "firefox120", "safari17.5"], // The first with `light-dark()`.
    chunkSizeWarningLimit: Infinity, // One file on purpose: it comes from the same machine.
    rolldownOptions: {
      checks: { moduleLevelDirective: false }, // "use client" means nothing without a server.
      // Fixed names, which interlock_host/http/console.py lists.
      output: { entryFileNames: "console.js", assetFileNames: "console[extname]" },
    },
  },
});
