/* Walks that are under way, with their unsent photos, by the address of their page. */
let database;
async function savedWalks(method, ...values) {
  try {
    database ??= await new Promise((resolve, reject) => {
      const opening = indexedDB.open("ordinal-rcnn-camera");
      opening.onupgradeneeded = () => opening.result.createObjectStore("walks", { keyPath: "address" });
      opening.onsuccess = () => resolve(opening.result);
      opening.onerror = () => reject(opening.error);
    });
    return await new Promise((resolve, reject) => {
      const transaction = database.transaction("walks", "readwrite");
      const request = transaction.objectStore("walks")[method](...values);
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    database = undefined; /* Safari drops the connection of a page in the background. */
    throw error;
  }
}
